//! Bearer tokens and their roles. Only digests are kept, so no token can reach a log.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use arc_swap::ArcSwap;
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};

use crate::base::error::{Error, Result};
use crate::snapshot::Team;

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

/// What one listing of a token allows.
#[derive(Debug, Clone)]
pub struct Permit {
    pub role: Role,
    /// None if it is for every pipeline.
    pub team: Option<Team>,
}

/// Looking a digest up takes a time that says nothing of the token.
type Roles = HashMap<[u8; 32], Vec<Permit>>;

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
            let tokens = tokens.unwrap_or_default();
            // In `TOKEN pipeline=a,b`, nothing tells a second pipeline from a second token.
            let has_a_team = tokens.split(',').any(|one| one.trim().contains(char::is_whitespace));
            if has_a_team {
                return Err(Error::invalid(format!(
                    "a {} token must have no space; a team's token goes in a file of `--token-dir`",
                    role.name()
                )));
            }
            add(&mut from_settings, role, false, tokens.split(','))?;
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

    /// Of the token's listings, the widest that has the role, or failing that the highest.
    pub fn permit_of(&self, token: &str, needed: Role) -> Option<Permit> {
        let (digest, from_files) = (digest(token), self.from_files.load());
        let all =
            self.from_settings.get(&digest).into_iter().chain(from_files.get(&digest)).flatten();
        let joined =
            |a: Permit, b: Permit| Permit { team: a.team.zip(b.team).map(|(a, b)| a.and(&b)), ..a };
        let enough = all.clone().filter(|permit| permit.role >= needed).cloned().reduce(joined);
        enough.or_else(|| all.max_by_key(|permit| permit.role).cloned())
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
        Ok(bytes) => {
            crate::formats::text(&bytes).and_then(|text| add(roles, role, true, text.lines()))
        }
    };
    outcome.map_err(|error| error.within(file.display()))
}

fn add<'a>(
    roles: &mut Roles,
    role: Role,
    is_a_file: bool,
    listings: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let mut outcome = Ok(());
    for (line, listing) in (1..).zip(listings) {
        let mut words =
            listing.split_whitespace().take_while(|word| !is_a_file || !word.starts_with('#'));
        let Some(token) = words.next() else { continue };
        match check_token(token, role).and_then(|()| team_of(words, role)) {
            Ok(team) => roles.entry(digest(token)).or_default().push(Permit { role, team }),
            Err(error) if is_a_file => outcome = Err(error.within(format!("line {line}"))),
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

fn check_token(token: &str, role: Role) -> Result<()> {
    // A team's line that was wrapped must not leave a token for everything that anyone can guess.
    let is_a_limit = ["pipeline=", "namespace="].iter().any(|start| token.starts_with(start));
    if token.len() >= LEAST_TOKEN_BYTES
        && token.bytes().all(|byte| byte.is_ascii_graphic())
        && !is_a_limit
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a {} token must have at least {LEAST_TOKEN_BYTES} ASCII characters and no space; \
         `openssl rand -hex 24` makes one",
        role.name()
    )))
}

/// No word is quoted in an error, as it may be part of a token.
fn team_of<'a>(words: impl Iterator<Item = &'a str>, role: Role) -> Result<Option<Team>> {
    let (mut pipelines, mut namespaces) = (BTreeSet::new(), BTreeSet::new());
    let malformed = || {
        Error::invalid(format!(
            "a {} token has no space, and may be followed only by `pipeline=NAME` for each of its \
             pipelines, and then by any `namespace=NAME`; write a comma in a name as %2C",
            role.name()
        ))
    };
    for word in words {
        let (key, name) = word.split_once('=').ok_or_else(malformed)?;
        let names = match key {
            _ if name.is_empty() || name.contains(',') => return Err(malformed()),
            "pipeline" => &mut pipelines,
            "namespace" => &mut namespaces,
            _ => return Err(malformed()),
        };
        names.insert(percent_decode_str(name).decode_utf8().map_err(|_| malformed())?.into_owned());
    }
    match (pipelines.is_empty(), namespaces.is_empty()) {
        (true, true) => Ok(None),
        (true, false) => Err(malformed()),
        (false, _) => Ok(Some(Team::new(pipelines, namespaces))),
    }
}
