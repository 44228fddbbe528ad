//! The Python module `manyseal`. `manyseal.pyi` declares its types.

use std::{
    cell::Cell,
    collections::HashMap,
    fmt::Display,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use manyseal_api::OpenRoundRequest;
use manyseal_client::{
    Config, KeyReader,
    sums::{CohortDraft, ContributorClient, RESEND_WARNING},
};
use manyseal_sums::{Amount, Cohort, EncodedVector, RoundId, VerifiedTotal};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::{
    exceptions::{PyException, PyValueError},
    prelude::*,
    types::PyDict,
};

pyo3::create_exception!(
    manyseal,
    Error,
    PyException,
    "The host refused, or cannot be reached or trusted."
);

#[pymodule]
mod manyseal {
    #[pymodule_export]
    use super::{Client, Contributor, Error, Total};
}

fn to_manyseal_error(error: impl Display) -> PyErr {
    Error::new_err(error.to_string())
}

fn to_value_error(error: impl Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// A client for the appliance that a settings file describes.
#[pyclass(frozen, module = "manyseal")]
struct Client {
    config: Config,
    key_reader: KeyReader,
    client: manyseal_client::Client,
    cohorts: Mutex<HashMap<String, Arc<Cohort>>>,
}

/// One contributor to one cohort.
#[pyclass(module = "manyseal")]
struct Contributor {
    client: Py<Client>,
    contributor: ContributorClient,
}

/// A round's total.
#[pyclass(frozen, module = "manyseal")]
struct Total(VerifiedTotal);

impl Client {
    fn get_cached_cohort(&self, hash: &str) -> PyResult<Arc<Cohort>> {
        let mut cohorts = self.cohorts.lock().map_err(to_manyseal_error)?;
        if !cohorts.contains_key(hash) {
            let id = hash.parse().map_err(|error| {
                to_value_error(format!("a cohort is named by its hash: {error}"))
            })?;
            cohorts.insert(
                hash.into(),
                self.client.fetch_cohort(id).map_err(to_manyseal_error)?.into(),
            );
        }
        Ok(cohorts[hash].clone())
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(settings: PathBuf) -> PyResult<Self> {
        let config = Config::from_file(&settings)?;
        let key_reader = config.create_key_reader();
        Ok(Self {
            client: config.create_client().map_err(to_manyseal_error)?,
            config,
            key_reader,
            cohorts: Mutex::default(),
        })
    }

    /// Creates a cohort from the settings of a draft, and returns the cohort's hash.
    #[pyo3(signature = (**draft))]
    fn create_cohort(&self, py: Python<'_>, draft: Option<Bound<'_, PyDict>>) -> PyResult<String> {
        let options = PyDict::new(py);
        options.set_item("default", py.import("builtins")?.getattr("str")?)?;
        let json: String =
            py.import("json")?.call_method("dumps", (draft,), Some(&options))?.extract()?;
        let draft: CohortDraft = serde_json::from_str(&json).map_err(to_value_error)?;
        py.detach(|| {
            let cohort =
                draft.into_cohort(Path::new(""), &self.config).map_err(|error| match error {
                    manyseal_client::Error::Invalid(message) => to_value_error(message),
                    other => to_manyseal_error(other),
                })?;
            self.client.create_cohort(&cohort).map_err(to_manyseal_error)?;
            Ok(cohort.hash().to_string())
        })
    }

    /// Opens a round, and returns its number. `window` and `step_window` are in seconds.
    #[pyo3(signature = (cohort, *, window = 300, step_window = 60))]
    fn open_round(
        &self,
        py: Python<'_>,
        cohort: &str,
        window: u32,
        step_window: u32,
    ) -> PyResult<u32> {
        let request = OpenRoundRequest {
            number: None,
            window_seconds: Some(window),
            step_seconds: Some(step_window),
        };
        py.detach(|| {
            Ok(self
                .client
                .open_round(self.get_cached_cohort(cohort)?.hash(), request)
                .map_err(to_manyseal_error)?
                .number)
        })
    }

    /// Closes `round` to further contributors.
    fn close_round(&self, py: Python<'_>, cohort: &str, round: u32) -> PyResult<()> {
        py.detach(|| {
            let id = RoundId { cohort: self.get_cached_cohort(cohort)?.hash(), number: round };
            self.client.close_round(id).map(drop).map_err(to_manyseal_error)
        })
    }

    /// Waits until the round has ended, and verifies its total. `Total.verification` states what was verified.
    fn total(&self, py: Python<'_>, cohort: &str, round: u32) -> PyResult<Total> {
        let cohort = py.detach(|| self.get_cached_cohort(cohort))?;
        let id = RoundId { cohort: cohort.hash(), number: round };
        let poll_timeout = std::time::Duration::from_secs(1);
        while py
            .detach(|| self.client.fetch_round(id, poll_timeout))
            .map_err(to_manyseal_error)?
            .state
            == manyseal_api::RoundState::Open
        {
            py.check_signals()?;
        }
        match py.detach(|| self.client.fetch_verified_total(&cohort, round)) {
            Ok((verified, _)) => Ok(Total(verified)),
            Err(error @ manyseal_client::Error::Invalid(_)) => Err(to_manyseal_error(error)),
            Err(error) => Err(to_manyseal_error(format!("{error}. {RESEND_WARNING}"))),
        }
    }
}

#[pymethods]
impl Contributor {
    /// `identity` is the path of the contributor's private key file.
    #[new]
    #[pyo3(signature = (client, cohort, identity, *, ledger = None))]
    fn new(
        py: Python<'_>,
        client: Py<Client>,
        cohort: &str,
        identity: PathBuf,
        ledger: Option<PathBuf>,
    ) -> PyResult<Self> {
        let load_contributor = || {
            let key_reader = &client.get().key_reader;
            ContributorClient::from_key_file(
                client.get().get_cached_cohort(cohort)?,
                &identity,
                key_reader,
                ledger,
                usize::MAX,
            )
            .map_err(to_manyseal_error)
        };
        Ok(Self { contributor: py.detach(load_contributor)?, client })
    }

    /// Sends the seeds for `round` in `assisted`, so that the contributor and the nodes can compute
    /// the masks before the vector exists.
    fn send_seeds(&mut self, py: Python<'_>, round: u32) -> PyResult<()> {
        py.detach(|| {
            self.contributor.send_seeds(&self.client.get().client, round).map_err(to_manyseal_error)
        })
    }

    /// Contributes `values` to `round`. Returns the total only in `homomorphic`, where only
    /// contributors can unmask the total.
    fn contribute(
        &mut self,
        py: Python<'_>,
        round: u32,
        values: &Bound<'_, PyAny>,
    ) -> PyResult<Option<Total>> {
        let vector = encode_values(self.contributor.cohort(), values)?;
        py.detach(|| {
            let signal_error = Cell::new(None::<PyErr>);
            let is_interrupted = || {
                let result = Python::attach(|py| py.check_signals());
                result.map_err(|error| signal_error.set(Some(error))).is_err()
            };
            let client = &self.client.get().client;
            let total =
                self.contributor.contribute_vector(client, round, vector, Some(&is_interrupted));
            match (total, signal_error.take()) {
                (Ok(total), _) => Ok(total.map(Total)),
                (Err(error), None) => Err(to_manyseal_error(error)),
                // `error` warns against resending a vector that may have been counted.
                (Err(error), Some(signal_error)) => Python::attach(|py| {
                    signal_error.value(py).call_method1("add_note", (error.to_string(),))?;
                    Err(signal_error)
                }),
            }
        })
    }
}

fn encode_values(cohort: &Cohort, values: &Bound<'_, PyAny>) -> PyResult<EncodedVector> {
    fn encode_array<T: numpy::Element + Copy>(
        cohort: &Cohort,
        array: &Bound<'_, PyAny>,
        dtype_name: &str,
        to_amount: fn(T) -> Amount,
    ) -> PyResult<EncodedVector> {
        let array =
            array.py().import("numpy")?.call_method1("require", (array, dtype_name, ["C", "A"]))?;
        let array: PyReadonlyArray1<T> = array.extract()?;
        cohort
            .encode_vector(array.as_slice()?.iter().map(|&value| to_amount(value)))
            .map_err(to_value_error)
    }
    let numpy = values.py().import("numpy")?;
    if numpy.getattr("ma")?.call_method1("is_masked", (values,))?.is_truthy()? {
        return Err(to_value_error("the array has masked values; fill them first"));
    }
    let array = numpy.call_method1("asarray", (values,))?;
    if array.getattr("ndim")?.extract::<usize>()? != 1 {
        return Err(to_value_error(format!(
            "the array's shape is {}; flatten it into one vector",
            array.getattr("shape")?
        )));
    }

    let dtype = array.getattr("dtype")?;
    match dtype.getattr("kind")?.extract()? {
        'f' => encode_array(cohort, &array, "float64", Amount::Float),
        'i' | 'b' => {
            encode_array(cohort, &array, "int64", |value: i64| Amount::Decimal(value.into()))
        }
        'u' => encode_array(cohort, &array, "uint64", |value: u64| Amount::Decimal(value.into())),
        _ => Err(to_value_error(format!(
            "the array's type is {dtype}, and not one of integers or floats"
        ))),
    }
}

#[pymethods]
impl Total {
    /// The total's values, as float64.
    #[getter]
    fn values<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        PyArray1::from_iter(py, self.0.total.to_floats())
    }

    /// The total's exact values, in units of the cohort's last decimal place.
    #[getter]
    fn units<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<i64>> {
        PyArray1::from_slice(py, &self.0.total.units)
    }

    /// The names of the contributors whose vectors are in the total.
    #[getter]
    fn contributors(&self) -> Vec<&str> {
        self.0.contributors.iter().map(|name| name.as_str()).collect()
    }

    /// True if this client's check holds against the host and the colluders that the cohort tolerates.
    /// A total with central noise is correct only if the enclave is honest as well.
    #[getter]
    fn proven(&self) -> bool {
        self.0.verification.is_proven()
    }

    /// States what this client has verified, and what that relies on.
    #[getter]
    fn verification(&self) -> String {
        self.0.verification.to_string()
    }
}
