//! The one error of the core. It knows nothing of HTTP; the API turns it into problem details.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The input is wrong, and sending it again cannot help.
    Invalid,
    NotFound,
    /// The caller's token does not allow it.
    Forbidden,
    /// The input is sound but clashes with what is stored.
    Conflict,
    /// The resource changed since the caller read it.
    Outdated,
    /// Too much heavy work is waiting.
    Busy,
    /// The database is away, or there is no answer that can be trusted yet.
    Unavailable,
    Internal,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    /// Names the cause and says what to do.
    pub message: String,
    pub field: Option<String>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), field: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Kind::Invalid, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(Kind::Conflict, message)
    }

    pub fn not_found(what: &str, name: &str) -> Self {
        Self::new(Kind::NotFound, format!("there is no {what} named `{name}`"))
    }

    /// An invalid field. `complaint` continues the sentence that the field's name starts.
    pub fn field(field: &str, complaint: impl AsRef<str>) -> Self {
        let message = format!("`{field}` {}", complaint.as_ref());
        Self { field: Some(field.to_owned()), ..Self::invalid(message) }
    }

    /// Says where the error was found, such as "line 3" or "stage `answer`".
    pub fn within(mut self, place: impl std::fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}
