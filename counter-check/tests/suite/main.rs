//! Tests of the shared suite and of the server starter.

#[cfg(feature = "memory")]
mod broken;
#[cfg(feature = "servers")]
mod clusters;
#[cfg(feature = "memory")]
mod leases;
#[cfg(feature = "servers")]
mod proxy;
#[cfg(feature = "servers")]
mod servers;
