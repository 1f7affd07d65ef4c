//! Trouble that lasts, or that hits one resource, shows in its record and stops nothing else.

mod deletion;
mod hosts;
#[cfg(feature = "servers")]
mod slow_servers;
mod time;
