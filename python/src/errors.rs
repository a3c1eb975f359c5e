//! Turns errors into the exceptions of `heddle/_errors.py`, and warnings into log records.

use std::fmt::Display;
use std::str::FromStr;

use model::records::{Refusal, RefusalKind};
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(heddle._errors, AccessDenied);
import_exception!(heddle._errors, ConfigurationError);
import_exception!(heddle._errors, HeddleError);
import_exception!(heddle._errors, InvalidArgument);
import_exception!(heddle._errors, NotFound);
import_exception!(heddle._errors, Refused);
import_exception!(heddle._errors, Unavailable);
import_exception!(heddle._errors, WaitTimeout);

/// For an error of a call to the cluster.
pub(crate) fn from_client(error: anyhow::Error) -> PyErr {
    let text = format!("{error:#}");
    if error.is::<client::Unavailable>() {
        return Unavailable::new_err(text);
    }
    refused(error.downcast_ref::<Refusal>().map(|refusal| refusal.kind), text)
}

pub(crate) fn from_am_client(error: am_client::Error) -> PyErr {
    let text = error.to_string();
    match error {
        am_client::Error::Setup(_) => ConfigurationError::new_err(text),
        am_client::Error::Refused(refusal) => refused(Some(refusal.kind), text),
        am_client::Error::Unreachable(_) => Unavailable::new_err(text),
        _ => InvalidArgument::new_err(text),
    }
}

fn refused(kind: Option<RefusalKind>, text: String) -> PyErr {
    match kind {
        Some(RefusalKind::AccessControl | RefusalKind::InvalidToken) => AccessDenied::new_err(text),
        Some(RefusalKind::ApplicationNotFound | RefusalKind::ContainerNotFound) => NotFound::new_err(text),
        _ => Refused::new_err(text),
    }
}

/// For an error that was found before the cluster was asked.
pub(crate) fn invalid(error: impl Display) -> PyErr {
    InvalidArgument::new_err(format!("{error:#}"))
}

pub(crate) fn parse<T: FromStr<Err: Display>>(text: &str) -> PyResult<T> {
    text.parse().map_err(invalid)
}

/// It is a log record, since `warnings.warn` may raise an exception and this function cannot fail.
pub(crate) fn warn(text: String) {
    Python::try_attach(|py| {
        let log =
            || py.import("logging")?.call_method1("getLogger", ("heddle",))?.call_method1("warning", (text,));
        if let Err(error) = log() {
            error.write_unraisable(py, None);
        }
    });
}
