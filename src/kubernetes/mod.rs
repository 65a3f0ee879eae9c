//! What carries decisions out in a cluster, and reads back what runs there.

pub mod keda;
pub mod kube_state;
pub mod operator;
