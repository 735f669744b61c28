//! The simulation's tests. `FLOWX_SIMULATION_SEEDS=1234` replays one seed, and `0..100000` runs a range.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

use std::collections::BTreeSet;
use std::ops::Range;

use flowx::Run;
use flowx_simulation::scenario::{Layout, SHAPES, Scenario};
use flowx_simulation::single::simulate;
use flowx_simulation::world::Defect;
use flowx_simulation::{chain, corrections};

const USUAL_SEEDS: Range<u64> = 0..384;
const CHAIN_SEEDS: Range<u64> = 0..48;
const CORRECTION_SEEDS: Range<u64> = 0..24;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(setting) = std::env::var("FLOWX_SIMULATION_SEEDS") else {
        return usual;
    };
    let number = |text: &str| {
        text.parse::<u64>()
            .expect("FLOWX_SIMULATION_SEEDS is a seed, or FIRST..END")
    };
    setting.split_once("..").map_or_else(
        || number(&setting)..number(&setting) + 1,
        |(first, end)| number(first)..number(end),
    )
}

/// Tries each seed, on all cores.
fn for_seeds(usual: Range<u64>, simulate: fn(u64) -> Result<(), String>) {
    let seeds = seeds(usual);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for first in 0..threads {
            let share = seeds.clone().skip(first).step_by(threads);
            scope.spawn(move || {
                for seed in share {
                    if let Err(difference) = simulate(seed) {
                        panic!("{difference}\nreplay it with FLOWX_SIMULATION_SEEDS={seed}");
                    }
                }
            });
        }
    });
}

#[test]
fn no_fault_changes_a_result() {
    for_seeds(USUAL_SEEDS, |seed| {
        let outcome = simulate(seed, None).map(drop);
        outcome.map_err(|difference| format!("{difference}\nin {:?}", Scenario::of(seed).declared))
    });
}

#[test]
fn no_fault_changes_a_result_of_a_chain() {
    for_seeds(CHAIN_SEEDS, |seed| chain::simulate(seed, None));
}

#[test]
fn under_any_fault_a_last_revision_has_all_the_records_that_came_in_time() {
    for_seeds(CORRECTION_SEEDS, |seed| {
        corrections::simulate(seed, None).map(drop)
    });
}

#[test]
fn a_node_that_has_lost_its_lease_diverts_nothing() {
    for seed in [24, 67, 68, 71] {
        corrections::simulate(seed, None).unwrap();
    }
}

#[test]
fn the_usual_seeds_run_windows_early_and_correct_them_at_every_depth() {
    let runs = corrections::simulate(0, None).unwrap();
    for wanted in [
        (1, Run::Early),
        (2, Run::Early),
        (1, Run::Correction),
        (2, Run::Correction),
        (3, Run::Correction),
    ] {
        assert!(runs.contains(&wanted), "{wanted:?}");
    }
}

#[test]
fn it_catches_a_correction_that_counts_a_duplicate() {
    let mut seeds = CORRECTION_SEEDS;
    let counts_twice = |seed| {
        let outcome = corrections::simulate(seed, Some(Defect::ForgetsClosedIds));
        outcome.is_err_and(|difference| difference.contains("and should have"))
    };
    assert!(seeds.any(counts_twice));
}

#[test]
fn it_catches_a_chain_that_counts_events_which_the_journal_has_lost() {
    let defect = Some(Defect::VouchesForLostCommits);
    let mut seeds = CHAIN_SEEDS;
    assert!(seeds.any(|seed| chain::simulate(seed, defect).is_err_and(is_wrong_result)));
}

#[test]
fn the_usual_seeds_cover_every_shape_keyed_or_not_with_records_and_folds() {
    let declared = USUAL_SEEDS.map(|seed| Scenario::of(seed).declared);
    let covered: BTreeSet<_> = declared
        .map(|declared| (declared.shape, declared.keyed, declared.folded))
        .collect();
    assert_eq!(covered.len(), SHAPES.len() * 4);
}

#[test]
fn the_usual_seeds_cover_every_layout_with_and_without_idleness() {
    let declared = USUAL_SEEDS.map(|seed| Scenario::of(seed).declared);
    let covered: BTreeSet<_> = declared
        .map(|declared| (declared.layout, declared.folded, declared.idles))
        .collect();
    assert_eq!(
        covered
            .iter()
            .filter(|(layout, ..)| *layout < Layout::Aligned)
            .count(),
        12
    );
    assert_eq!(covered.len(), 16);
}

#[test]
fn a_seed_replays_call_for_call() {
    for seed in (0..192).step_by(16) {
        assert_eq!(simulate(seed, None), simulate(seed, None), "seed {seed}");
    }
}

/// A run that only hangs or stops has not shown that the comparison works.
fn is_wrong_result(failure: String) -> bool {
    failure.starts_with("without faults")
}

fn is_caught(defect: Defect) -> bool {
    let mut seeds = USUAL_SEEDS;
    seeds.any(|seed| simulate(seed, Some(defect)).is_err_and(is_wrong_result))
}

#[test]
fn it_catches_a_journal_that_forgets_bundled_windows() {
    assert!(is_caught(Defect::ForgetsBundles));
}

#[test]
fn it_catches_a_sink_that_denies_an_epoch_which_it_has_committed() {
    assert!(is_caught(Defect::DeniesCommittedEpochs));
}

#[test]
fn it_catches_a_removed_fence() {
    assert!(is_caught(Defect::NoFence));
}

#[test]
fn it_catches_a_checkpoint_that_ignores_open_windows() {
    assert!(is_caught(Defect::IgnoresOpenWindows));
}

#[test]
fn it_catches_a_skipped_side_output() {
    assert!(is_caught(Defect::SkipsFailedSideOutput));
}

#[test]
fn it_catches_a_journal_that_goes_back_unnoticed() {
    assert!(is_caught(Defect::NoWitness));
}

#[test]
fn it_catches_events_that_are_lost_unnoticed() {
    assert!(is_caught(Defect::DeniesLostEvents));
}
