//! The file of a built operator.
//!
//! Format 1: a line `ruda operator 1 CHECKSUM`, a line of JSON with the manifest, and then the binaries end to end. The
//! checksum is of all that follows its line.

use ruda_core::{Result, ensure, error};

use crate::manifest::Manifest;

const SIGNATURE: &str = "ruda operator ";
const FORMAT: u32 = 1;

/// A file of this manifest, which is one line, and these binaries.
pub fn pack(manifest: &str, binaries: &[u8]) -> Vec<u8> {
    let body = [manifest.as_bytes(), b"\n", binaries].concat();
    [format!("{SIGNATURE}{FORMAT} {}\n", ruda_cache::fingerprint([&body])).into_bytes(), body].concat()
}

fn first_line(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    bytes.iter().position(|&byte| byte == b'\n').map(|end| (&bytes[..end], &bytes[end + 1..]))
}

/// The manifest, and where the binaries start.
pub(crate) fn unpack(file: &[u8]) -> Result<(Manifest, usize)> {
    let damaged = || error!(Value, "the built operator is damaged, or has been cut short");
    let rest = file.strip_prefix(SIGNATURE.as_bytes()).ok_or_else(|| error!(Value, "this is not a built operator"))?;
    let (head, body) = first_line(rest).ok_or_else(damaged)?;
    let (format, checksum) = str::from_utf8(head).ok().and_then(|head| head.split_once(' ')).ok_or_else(damaged)?;
    let format: u32 = format.parse().map_err(|_| damaged())?;
    ensure!(
        format == FORMAT,
        Value,
        "the operator is in format {format}, and this release reads {FORMAT}; upgrade Ruda"
    );
    let (text, binaries) =
        first_line(body).filter(|_| ruda_cache::fingerprint([body]) == checksum).ok_or_else(damaged)?;
    let manifest: Manifest =
        serde_json::from_slice(text).map_err(|why| error!(Value, "the operator's manifest cannot be read: {why}"))?;
    manifest.check(binaries.len())?;
    Ok((manifest, file.len() - binaries.len()))
}
