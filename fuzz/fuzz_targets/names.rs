//! Paths, globs, durations, times, trace contexts and quantities: up to three, a line each.
#![no_main]

#[path = "../../cluster/src/quantity.rs"]
mod quantity;

use quantity::Quantity;
use trimtab_schemas::job::{is_kubernetes_name, native_job_name};
use trimtab_schemas::{Glob, Interval, StatePath, Timestamp, TraceParent};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let lines: Vec<&str> = text.split('\n').take(3).collect();
    lines.iter().copied().for_each(round_trips);
    if let [one, other, path] = lines[..]
        && let (Ok(one), Ok(other), Ok(path)) = (one.parse::<Glob>(), other.parse::<Glob>(), path.parse())
    {
        assert!(one.covers(&one) && one.overlaps(&other) == other.overlaps(&one));
        assert!(!(one.matches(&path) && other.matches(&path)) || one.overlaps(&other));
        assert!(!(one.covers(&other) && other.matches(&path)) || one.matches(&path));
        // Matching and covering are written apart, so each checks the other.
        assert_eq!(one.matches(&path), one.covers(&path.as_str().parse().unwrap()));
    }
});

fn round_trips(text: &str) {
    if let Ok(path) = text.parse::<StatePath>() {
        assert_eq!(path.segments().join("/"), text);
        assert_eq!(path.account().as_str().parse(), Ok(path.account()));
        assert_eq!(path.module_type().as_str().parse(), Ok(path.module_type()));
        assert!(is_kubernetes_name(&native_job_name(&path), false));
        assert_eq!(text.parse::<Glob>().unwrap().as_path(), Some(path));
    }
    if let Ok(glob) = text.parse::<Glob>() {
        assert_eq!(glob.to_string(), text);
    }
    if let Ok(interval) = text.parse::<Interval>() {
        assert_eq!(interval.to_string().parse(), Ok(interval));
    }
    if let Ok(time) = text.parse::<Timestamp>() {
        assert_eq!(time.to_string().parse().ok(), Some(time));
    }
    if let Some(parent) = TraceParent::parse(text) {
        assert_eq!(TraceParent::parse(&parent.to_string()), Some(parent));
    }
    if let Some(quantity) = Quantity::of(&text.into()) {
        assert_eq!(Quantity::of(&quantity.to_string().into()).map(|again| again.nanos), Some(quantity.nanos));
    }
}
