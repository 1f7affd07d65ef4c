//! Watching, stopping and repairing runs, being told, and knowing who did what.

mod activity;
mod cancel;
mod exec;
mod live_logs;
mod notify;
mod roles;
