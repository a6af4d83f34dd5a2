//! Holds every prototype and constant to Huawei's own headers, which `make test` downloads.

use std::{fmt::Write, fs, io::Write as _, path::Path, process::Command, process::Stdio};

use ruda_ascend::{
    acl::*,
    hccl::{self, HcclComm, HcclDataType, HcclReduceOp, HcclResult, HcclRootInfo},
};

/// Spells a type in C++, from the Rust type itself.
trait Spelled {
    fn spelling() -> String;
}

macro_rules! spelled {
    ($($type:ty $(= $name:literal)?),*) => {$(
        impl Spelled for $type {
            fn spelling() -> String {
                [$($name,)? stringify!($type)][0].to_owned()
            }
        }
    )*};
}

spelled!(() = "void", c_void = "void", c_char = "char", f32 = "float", usize = "size_t");
spelled!(i32 = "int32_t", u32 = "uint32_t", i64 = "int64_t", aclTensorDesc, aclDataBuffer, aclopAttr, aclopKernelDesc);
spelled!(aclrtRunMode, aclrtMemcpyKind, aclrtMemMallocPolicy, aclrtMemAttr, aclrtEventRecordedStatus);
spelled!(
    aclDataType,
    aclFormat,
    aclopEngineType,
    u64 = "uint64_t",
    HcclDataType,
    HcclReduceOp,
    HcclResult,
    HcclRootInfo
);

impl<T: Spelled> Spelled for *const T {
    fn spelling() -> String {
        format!("{} const*", T::spelling())
    }
}

impl<T: Spelled> Spelled for *mut T {
    fn spelling() -> String {
        format!("{}*", T::spelling())
    }
}

macro_rules! callback {
    ($($parameter:ident),*) => {
        impl<R: Spelled, $($parameter: Spelled),*> Spelled for Option<unsafe extern "C" fn($($parameter),*) -> R> {
            fn spelling() -> String {
                pointer(R::spelling(), &[$($parameter::spelling()),*])
            }
        }
    };
}

callback!(A, B);
callback!(A, B, C, D, E, F);

fn pointer(result: String, parameters: &[String]) -> String {
    format!("std::add_pointer_t<{result}({})>", parameters.join(", "))
}

macro_rules! prototypes {
    ($($name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => {
        vec![$((stringify!($name), pointer(<$result>::spelling(), &[$(<$type>::spelling()),*]))),*]
    };
}

/// The older release has no HCCL.
fn assertions(has_hccl: bool) -> String {
    let mut functions =
        vec![ruda_ascend::with_acl_functions!(prototypes), ruda_ascend_model::with_other_functions!(prototypes)];
    let (mut source, mut enumerators) = (String::new(), ENUMERATORS.to_vec());
    if has_hccl {
        functions.push(ruda_ascend::with_hccl_functions!(prototypes));
        enumerators.extend(hccl::ENUMERATORS);
        source += "#include <third_party/hccl/inc/hccl/hccl.h>\n";
        _ = writeln!(source, "static_assert(sizeof(HcclRootInfo) == {});", size_of::<HcclRootInfo>());
    }
    for (name, prototype) in functions.concat() {
        _ = writeln!(source, "static_assert(std::is_same_v<decltype(&{name}), {prototype}>);");
    }
    for (kind, name, value) in enumerators {
        _ = writeln!(
            source,
            "static_assert(std::is_same_v<decltype({name}), {kind}> && sizeof({kind}) == 4 && {name} == {value});"
        );
    }
    for (name, value) in CODES {
        _ = writeln!(source, "static_assert({name} == {value});");
    }
    source
}

/// The compiler's complaints, if it has any.
fn complaints(headers: &Path, assertions: &str) -> Option<String> {
    let mut compiler = Command::new("c++")
        .args(["-std=c++17", "-fsyntax-only", "-w", "-x", "c++", "-"])
        .args([headers.to_owned(), headers.join("third_party/acl/inc")].map(|folder| format!("-I{}", folder.display())))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C++ compiler is installed");
    let source = format!("#include <type_traits>\n#include <acl/acl.h>\n{assertions}");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
#[ignore = "needs the headers that `make test` downloads"]
fn the_declarations_are_huaweis() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/acl-headers");
    let releases: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(releases.len(), 2);
    for headers in releases {
        let is_old = headers.ends_with("2.1.0.post8");
        let mut assertions = assertions(!is_old);
        if is_old {
            assertions = assertions.replace("static_assert(ACL_ERROR_RT_DEVICE_OOM == 207018);", "");
        }
        if let Some(complaints) = complaints(&headers, &assertions) {
            panic!("{complaints}");
        }
        for (right, wrong) in [("size_t", "uint32_t"), ("void const*", "void*"), ("== 100002", "== 100003")] {
            assert!(complaints(&headers, &assertions.replacen(right, wrong, 1)).is_some(), "{wrong} passed");
        }
    }
}
