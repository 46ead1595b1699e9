//! The versions of A2A, and the three ways that they write JSON.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Version {
    V03,
    V1,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shape {
    /// 1.0, under any binding.
    V1,
    /// 0.3 JSON-RPC, with `kind` members.
    V03,
    /// 0.3 HTTP+JSON, with `content` in place of `parts`.
    V03Proto,
}

impl Version {
    /// Only major and minor count.
    pub fn parse(text: &str) -> Option<Self> {
        let is_patch = |patch: &str| !patch.is_empty() && patch.bytes().all(|byte| byte.is_ascii_digit());
        [Self::V1, Self::V03].into_iter().find(|version| {
            let rest = text.strip_prefix(version.name());
            rest.is_some_and(|rest| rest.is_empty() || rest.strip_prefix('.').is_some_and(is_patch))
        })
    }

    /// The version that spells its JSON-RPC methods like this one.
    pub fn of_method(method: &str) -> Self {
        if method.contains('/') { Self::V03 } else { Self::V1 }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::V03 => "0.3",
            Self::V1 => "1.0",
        }
    }

    /// The shape of its JSON-RPC binding.
    pub fn rpc_shape(self) -> Shape {
        match self {
            Self::V03 => Shape::V03,
            Self::V1 => Shape::V1,
        }
    }

    /// The shape of its HTTP+JSON binding.
    pub fn rest_shape(self) -> Shape {
        match self {
            Self::V03 => Shape::V03Proto,
            Self::V1 => Shape::V1,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Shape {
    pub fn version(self) -> Version {
        if self == Self::V1 { Version::V1 } else { Version::V03 }
    }
}
