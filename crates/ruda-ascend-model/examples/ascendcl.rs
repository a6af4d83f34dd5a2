//! The model as `libascendcl.so`. Only this library exports ACL's names, so that nothing else can shadow the real one.

#![allow(non_snake_case, clippy::unused_unit)]

use ruda_ascend::acl::*;

macro_rules! export {
    ($($name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> $result {
            // SAFETY: the caller keeps ACL's contract.
            unsafe { ruda_ascend_model::functions::$name($($parameter),*) }
        }
    )*};
}

ruda_ascend::with_acl_functions!(export);
ruda_ascend_model::with_other_functions!(export);
