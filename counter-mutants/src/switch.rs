
// No module of this crate: it is appended to the root of each crate that has mutants.
pub(crate) fn is_mutant(id: u32) -> bool {
    use std::{
        collections::BTreeSet,
        io::Write,
        sync::{LazyLock, RwLock},
    };

    static CHOSEN: LazyLock<Option<u32>> =
        LazyLock::new(|| std::env::var("COUNTER_MUTANT").ok()?.parse().ok());
    static REACHED: RwLock<BTreeSet<u32>> = RwLock::new(BTreeSet::new());

    if let Some(chosen) = *CHOSEN {
        return chosen == id;
    }
    let is_known = REACHED.read().unwrap().contains(&id);
    if !is_known
        && REACHED.write().unwrap().insert(id)
        && let Some(path) = std::env::var_os("COUNTER_MUTANTS_REACHED")
        && let Ok(mut file) = std::fs::File::options().append(true).open(path)
    {
        let _ = file.write_all(format!("{id}\n").as_bytes());
    }
    false
}
