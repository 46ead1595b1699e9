//! Files that earlier releases wrote.
