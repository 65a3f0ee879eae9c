//! Bearer tokens and their roles. Only digests are kept, so no token can reach a log.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use arc_swap::ArcSwap;
use sha2::{Digest, Sha256};

use crate::base::error::{Error, Result};

const LEAST_TOKEN_BYTES: usize = 16;

/// Each role may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Read,
    Observe,
    Write,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Read, Self::Observe, Self::Write];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Observe => "observe",
            Self::Write => "write",
        }
    }
}

/// Looking a digest up takes a time that says nothing of the token.
type Roles = HashMap<[u8; 32], Role>;

#[derive(Default)]
pub struct Access {
    from_settings: Roles,
    folder: Option<PathBuf>,
    from_files: ArcSwap<Roles>,
}

impl Access {
    /// `listed` has each role's tokens, separated by commas. `folder` has a file for each role.
    pub fn new(listed: [Option<&str>; 3], folder: Option<PathBuf>) -> Result<Self> {
        let mut from_settings = Roles::new();
        for (role, tokens) in Role::ALL.into_iter().zip(listed) {
            add(&mut from_settings, role, tokens.unwrap_or_default().split(','))?;
        }
        let access = Self { from_settings, folder, from_files: ArcSwap::default() };
        access.read_files()?;
        if access.folder.is_some() && access.from_files.load().is_empty() {
            let complaint = "holds no token in a file named `read`, `observe` or `write`";
            return Err(Error::field("--token-dir", complaint));
        }
        Ok(access)
    }

    /// Settled at the start: emptying the files later shuts everyone out.
    pub fn needs_tokens(&self) -> bool {
        self.folder.is_some() || !self.from_settings.is_empty()
    }

    pub fn role_of(&self, token: &str) -> Option<Role> {
        let digest = digest(token);
        self.from_settings.get(&digest).copied().max(self.from_files.load().get(&digest).copied())
    }

    /// A faulty line or file is reported, but keeps no withdrawn token alive.
    pub fn read_files(&self) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let mut roles = Roles::new();
        let outcomes = Role::ALL.map(|role| add_file(&mut roles, role, &folder.join(role.name())));
        self.from_files.store(roles.into());
        outcomes.into_iter().collect()
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token.trim()).into()
}

fn add_file(roles: &mut Roles, role: Role, file: &Path) -> Result<()> {
    let outcome = match std::fs::read(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(Error::invalid(error.to_string())),
        Ok(bytes) => crate::formats::text(&bytes).and_then(|text| {
            add(roles, role, text.lines().filter(|line| !line.trim_start().starts_with('#')))
        }),
    };
    outcome.map_err(|error| error.within(file.display()))
}

fn add<'a>(roles: &mut Roles, role: Role, tokens: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut outcome = Ok(());
    for token in tokens.map(str::trim).filter(|token| !token.is_empty()) {
        if token.len() >= LEAST_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic()) {
            roles.insert(digest(token), role);
        } else {
            outcome = Err(Error::invalid(format!(
                "a {} token must have at least {LEAST_TOKEN_BYTES} ASCII characters and no space; \
                 `openssl rand -hex 24` makes one",
                role.name()
            )));
        }
    }
    outcome
}
