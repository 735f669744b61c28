//! Rust's errors as the exceptions of `flowx.errors`.

use std::fmt::Display;

use flowx_hosting::Error;
use flowx_project::LoadError;
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(flowx.errors, FlowXError);
import_exception!(flowx.errors, DeclarationError);
import_exception!(flowx.errors, TerminalError);

/// An error's code, and its message without that.
pub fn parts(error: &Error) -> (&'static str, String) {
    let code = error.code().as_str();
    let text = error.to_string();
    let message = text.strip_prefix(&format!("{code}: ")).unwrap_or(&text);
    (code, message.to_owned())
}

pub fn raised(error: Error) -> PyErr {
    FlowXError::new_err(parts(&error))
}

pub fn mistake(code: flowx_spec::Code, message: impl Display) -> PyErr {
    DeclarationError::new_err((code.to_string(), message.to_string()))
}

/// The first mistake is the exception's own, and it lists the others.
pub fn of_loading(error: LoadError) -> PyErr {
    let LoadError::Mistakes(mistakes) = &error else {
        return mistake(flowx_spec::Code::ProjectFile, error);
    };
    let mut each = mistakes.iter().map(|mistake| {
        // The text that a program has made is nothing that its author has seen.
        let place = match mistake.file.as_os_str().is_empty() {
            true => String::new(),
            false => format!(
                "{}:{}:{}: ",
                mistake.file.display(),
                mistake.line,
                mistake.column
            ),
        };
        (mistake.code.to_string(), place + &mistake.message)
    });
    let (code, message) = each.next().unwrap_or_default();
    DeclarationError::new_err((code, message, each.collect::<Vec<_>>()))
}
