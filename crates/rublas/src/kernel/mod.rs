//! The kernel layer: plans that launch into the caller's buffers and allocate nothing.

mod grouped;
mod int4;
mod matmul;

use std::fmt;

pub use grouped::GroupedMatmul;
pub use int4::Int4Matmul;
pub use matmul::Matmul;
use ruda_core::{Result, ensure};

/// One way to run a plan. It prints, and what it prints may change in any release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatmulConfig(pub(crate) Choice);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Choice {
    Gemm(crate::gemm::Config),
    EachGroup,
    CpuInt4(crate::cpu::int4::Config),
    #[cfg(feature = "cuda")]
    CudaInt4(crate::cuda::int4::Config),
}

impl fmt::Display for MatmulConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Choice::Gemm(config) => config.fmt(f),
            Choice::EachGroup => f.write_str("a product for each group"),
            Choice::CpuInt4(config) => config.fmt(f),
            #[cfg(feature = "cuda")]
            Choice::CudaInt4(config) => config.fmt(f),
        }
    }
}

/// The config that was asked for, or else the first.
fn choose(asked: Option<MatmulConfig>, choices: &[Choice]) -> Result<MatmulConfig> {
    let config = asked.unwrap_or(MatmulConfig(choices[0]));
    ensure!(choices.contains(&config.0), Value, "the config \"{config}\" does not suit these operands");
    Ok(config)
}
