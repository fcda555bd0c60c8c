//! Runs the fuzz targets on their seeds, whole and damaged, with no fuzzer.

mod targets;

#[test]
fn every_target_holds_for_its_seeds() {
    let mut random = fastrand::Rng::with_seed(1);
    for target in &targets::TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{} has no seed", target.name);
        for mut seed in seeds {
            (target.check)(&seed);
            let at = random.usize(..seed.len());
            (target.check)(&seed[..at]);
            seed[at] = random.u8(..);
            (target.check)(&seed);
        }
    }
}
