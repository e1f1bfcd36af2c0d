//! Published names. The one info key is `ompi_global_scope`.

use crate::info::Info;
use crate::prelude::*;
use dunlin::{NameError, Names, Publication};
use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

/// By name and port.
type Published = BTreeMap<(Vec<u8>, Vec<u8>), Publication>;

static PUBLISHED: Mutex<Published> = Mutex::new(BTreeMap::new());

fn names(hints: MPI_Info) -> Result<Names> {
    static NAMES: OnceLock<Names> = OnceLock::new();
    let names = match NAMES.get() {
        Some(names) => names,
        None => {
            let names = Names::from_env().map_err(|error| failure!(MPI_ERR_OTHER, "{error}"))?;
            NAMES.get_or_init(|| names)
        }
    };
    let is_yes = |value: &str| ["true", "yes", "1"].iter().any(|yes| value.eq_ignore_ascii_case(yes));
    let is_global = Info::hints(hints)?.text("ompi_global_scope").is_some_and(is_yes);
    Ok(if is_global { names.clone().global() } else { names.clone() })
}

impl From<NameError> for Failure {
    fn from(error: NameError) -> Self {
        let code = match error {
            NameError::Unknown(_) => MPI_ERR_NAME,
            NameError::Taken(_) => MPI_ERR_SERVICE,
            NameError::TooLong(_) => MPI_ERR_ARG,
            _ => MPI_ERR_OTHER,
        };
        failure!(code, "{error}")
    }
}

pub fn publish(name: In<c_char>, hints: MPI_Info, port: In<c_char>) -> Result {
    let (names, name, port) = (names(hints)?, name.bytes()?, port.bytes()?);
    let Some(text) = str::from_utf8(port).ok().filter(|text| text.len() < MPI_MAX_PORT_NAME as usize) else {
        bail!(MPI_ERR_PORT, "`port_name` is too long or is not text; pass what MPI_Open_port gave");
    };
    let publication = names.publish(name, text)?;
    lock(&PUBLISHED).insert((name.into(), port.into()), publication);
    Ok(())
}

pub fn unpublish(name: In<c_char>, hints: MPI_Info, port: In<c_char>) -> Result {
    Info::hints(hints)?;
    let key = (name.bytes()?.into(), port.bytes()?.into());
    ensure!(
        lock(&PUBLISHED).remove(&key).is_some(),
        MPI_ERR_SERVICE,
        "this process has not published that name with that port; only the publisher can withdraw it, once"
    );
    Ok(())
}

pub fn look_up(name: In<c_char>, hints: MPI_Info, port: Out<c_char>) -> Result {
    port.checked()?;
    let found = names(hints)?.look_up(name.bytes()?)?;
    // SAFETY: the standard has the caller provide `MPI_MAX_PORT_NAME` bytes.
    unsafe { port.set_string(found.as_bytes(), MPI_MAX_PORT_NAME) }.map(drop)
}

/// For `MPI_Finalize`, after which the ports lead nowhere.
pub fn withdraw_all() {
    lock(&PUBLISHED).clear();
}
