//! A Rust program on the Ascend model, with kernels that a Python program compiled.

#![cfg(all(feature = "ascend", feature = "blas"))]

use std::{env, fs, path::Path, process::Command};

use ruda::{Device, ErrorKind, Tensor, rublas};

#[test]
#[ignore = "needs the wheel and its `te` extra, which `make test` installs"]
fn python_fills_the_cache_for_rust() -> ruda::Result<()> {
    let (cache, python) = (Path::new(env!("CARGO_TARGET_TMPDIR")).join("te"), "../../.venv/bin/python");
    _ = fs::remove_dir_all(&cache);
    // SAFETY: this is the binary's only test, so no other thread reads the environment.
    unsafe {
        env::set_var("RUDA_ASCEND", "model");
        env::set_var("RUDA_CACHE_DIR", &cache);
        env::set_var("RUDA_TE_PYTHON", "/no/such/python");
    }
    let a = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?.to(Device::Ascend(0))?;
    assert_eq!(rublas::matmul(&a, &a).unwrap_err().kind(), ErrorKind::Device);

    let program = "import ruda; x = ruda.ones((2, 2), 'float32', 'ascend'); x @ x";
    assert!(Command::new(python).args(["-c", program]).status().unwrap().success());
    assert_eq!(rublas::matmul(&a, &a)?.to_vec::<f32>()?, [7.0, 10.0, 15.0, 22.0]);

    // SAFETY: likewise.
    unsafe { env::set_var("RUDA_TE_PYTHON", python) };
    assert_eq!(rublas::matmul(&a.t(), &a)?.to_vec::<f32>()?, [10.0, 14.0, 14.0, 20.0]);
    assert!(ruda::host_fallbacks().is_empty());
    Ok(())
}
