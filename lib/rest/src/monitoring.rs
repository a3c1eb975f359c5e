//! What `/metrics`, `/health` and `/ready` have in common on resource managers and on nodes.

use std::sync::LazyLock;

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use actix_web::web::{self, ServiceConfig};
use model::records::{Resources, Timestamp, wall_clock};
use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

const VALID: &str = "the names of metrics and labels are constants, and each is used once";
pub const BYTES_PER_MB: f64 = (1 << 20) as f64;

static STARTED: LazyLock<Timestamp> = LazyLock::new(wall_clock);

/// Serves `/health`, which says only that the program runs.
pub fn health(config: &mut ServiceConfig) {
    LazyLock::force(&STARTED);
    config.route("/health", web::get().to(async || readiness(None)));
}

/// The answer to `/ready`. The argument is the reason that the program is not ready, if there is one.
pub fn readiness(reason: Option<String>) -> HttpResponse {
    let mut response = if reason.is_some() { HttpResponse::ServiceUnavailable() } else { HttpResponse::Ok() };
    response.content_type(ContentType::plaintext()).body(format!("{}\n", reason.as_deref().unwrap_or("ok")))
}

/// The metrics of one scrape. Most are read from the program's state during the scrape. So they cost nothing
/// in between, and a series disappears with its queue or member. Names get the prefix `heddle_`.
pub struct Scrape(Registry);

impl Scrape {
    /// `program` is `rm` or `nm`.
    pub fn of(program: &str) -> Self {
        let scrape = Self(Registry::new_custom(Some("heddle".to_owned()), None).expect(VALID));
        let build = scrape.gauges(
            "build_info",
            "Always 1; the labels name the program and its release",
            &["program", "version"],
        );
        build.with_label_values(&[program, env!("CARGO_PKG_VERSION")]).set(1.0);
        scrape.gauge("start_time_seconds", "When the program started, in Unix time", *STARTED as f64 / 1e3);
        if let Some(bytes) = resident_bytes() {
            scrape.gauge("resident_memory_bytes", "The program's own memory, without its containers", bytes);
        }
        scrape
    }

    /// Adds a metric that is kept between scrapes.
    pub fn include<C: Collector + Clone + 'static>(&self, metric: &C) {
        self.0.register(Box::new(metric.clone())).expect(VALID);
    }

    pub fn gauge(&self, name: &str, help: &str, value: f64) {
        self.gauges(name, help, &[]).with_label_values::<&str>(&[]).set(value);
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        let gauges = GaugeVec::new(Opts::new(name, help), labels).expect(VALID);
        self.include(&gauges);
        gauges
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> CounterVec {
        let counters = CounterVec::new(Opts::new(name, help), labels).expect(VALID);
        self.include(&counters);
        counters
    }

    /// `NAME_memory_bytes`, `NAME_vcores`, and `NAME_resource` with a label for each other kind of resource.
    pub fn resources(&self, name: &str, help: &str, labels: &[&str]) -> ResourceGauges {
        let gauges = |suffix, unit, labels| {
            self.gauges(&format!("{name}_{suffix}"), &format!("{help}, {unit}"), labels)
        };
        let with_resource = [labels, &["resource"]].concat();
        ResourceGauges {
            memory: gauges("memory_bytes", "in memory", labels),
            vcores: gauges("vcores", "in vcores", labels),
            custom: gauges("resource", "in a custom resource's own unit", &with_resource),
        }
    }

    pub fn response(self) -> HttpResponse {
        match TextEncoder.encode_to_string(&self.0.gather()) {
            Ok(text) => {
                HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text)
            }
            Err(error) => HttpResponse::InternalServerError().body(error.to_string()),
        }
    }
}

pub struct ResourceGauges {
    memory: GaugeVec,
    vcores: GaugeVec,
    custom: GaugeVec,
}

impl ResourceGauges {
    pub fn add(&self, labels: &[&str], amount: &Resources) {
        self.memory.with_label_values(labels).add(amount.memory_mb as f64 * BYTES_PER_MB);
        self.vcores.with_label_values(labels).add(amount.vcores as f64);
        for custom in amount.custom() {
            self.custom.with_label_values(&[labels, &[&*custom.name]].concat()).add(custom.amount as f64);
        }
    }
}

fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<f64>().ok()? * 1024.0)
}
