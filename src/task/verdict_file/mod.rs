//! Files of verdicts.
