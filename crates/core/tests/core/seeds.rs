//! Choosing the seeds of a random test, and naming the one that fails.

/// Runs the seeds below `usual`, or below `BELLWIRE_SEEDS`, or just `BELLWIRE_SEED`.
pub fn for_each_seed(usual: u64, mut run: impl FnMut(u64)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    for seed in number("BELLWIRE_SEED").map_or(0..number("BELLWIRE_SEEDS").unwrap_or(usual), |seed| seed..seed + 1) {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(seed)));
        assert!(outcome.is_ok(), "to replay this, set BELLWIRE_SEED={seed}");
    }
}

pub fn is_replay() -> bool {
    std::env::var_os("BELLWIRE_SEED").is_some()
}
