//! The bits of floating-point sums.

use dunlin_tests::{Program, run};

use crate::support::{CROWDED, ROOMY, job_after};

#[test]
fn every_algorithm_gives_the_same_bits_on_1_to_17_ranks() {
    let program = Program::build("tests/c/bits.c");
    let [roomy, crowded] = [ROOMY, CROWDED].map(|cores| {
        // Ranks that believe they each have a core would spin.
        run(job_after(cores, &program, 17).arg("1").env("DUNLIN_WAIT", "sleep")).succeeds()
    });
    assert!(roomy.starts_with("ok: ") && roomy == crowded, "{roomy}{crowded}");
}
