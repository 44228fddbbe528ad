//! Measures the time of one ML-DSA-65 signature in liboqs. Samples are interleaved with the batches
//! of each benchmark, so that both run under the same machine load.

use std::time::Duration;

use manyseal_mldsa::Level;
use manyseal_testbed::Liboqs;
use nix::time::{ClockId, clock_gettime};

const SIGNATURES_PER_SAMPLE: u32 = 200;

pub fn measure_cpu_time(work: impl FnOnce()) -> Duration {
    let now = || {
        Duration::from(
            clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("Linux has this clock"),
        )
    };
    let start_time = now();
    work();
    now() - start_time
}

#[derive(Default)]
pub struct Baseline {
    total: Duration,
    signature_count: u32,
}

impl Baseline {
    pub fn record_sample(&mut self) {
        let Liboqs(signer) = Liboqs::new(Level::MlDsa65);
        let (_, key) = signer.keypair().expect("liboqs generates a key pair");
        self.signature_count += SIGNATURES_PER_SAMPLE;
        self.total += measure_cpu_time(|| {
            for _ in 0..SIGNATURES_PER_SAMPLE {
                signer.sign(&rand::random::<[u8; 32]>(), &key).expect("liboqs signs");
            }
        });
    }

    pub fn compute_mean(&self) -> Duration {
        self.total / self.signature_count
    }
}
