//! An index on the values of one name.
