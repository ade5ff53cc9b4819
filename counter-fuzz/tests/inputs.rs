//! Every kept input: those that a search starts from, and those that have found a fault.

use std::{fs, path::Path};

use counter_fuzz::TARGETS;

#[test]
fn no_kept_input_upsets_its_parser_and_those_named_sound_are_accepted() {
    for (name, target) in TARGETS {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("inputs")
            .join(name);
        let mut sound = 0;
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            println!("{}", entry.path().display());
            let is_accepted = target(&fs::read(entry.path()).unwrap());
            if entry.file_name().to_string_lossy().starts_with("sound-") {
                assert!(is_accepted);
                sound += 1;
            }
        }
        assert!(sound > 0 && !target(b"\xff\xfe nonsense"), "{name}");
    }
}
