//! Appraisal of SEV-SNP reports and TDX quotes: values in, decisions out.
