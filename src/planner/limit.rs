//! What a plan can fail to keep to, other than its SLOs.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Accuracy,
    Cost,
    Cpus,
    Gpus,
    Power,
    MinReplicas,
    MaxReplicas,
    ReplicaRate,
}

impl Limit {
    /// The pipeline's field that sets it.
    pub fn field(self) -> &'static str {
        match self {
            Self::Accuracy => "limits.min_accuracy",
            Self::Cost => "limits.max_cost_per_hour",
            Self::Cpus => "limits.max_cpus",
            Self::Gpus => "limits.max_gpus",
            Self::Power => "limits.max_power_w",
            Self::MinReplicas => "min_replicas",
            Self::MaxReplicas => "max_replicas",
            Self::ReplicaRate => "min_replica_rps",
        }
    }

    /// Whether fewer replicas would help to keep to it.
    pub fn is_on_resources(self) -> bool {
        matches!(self, Self::Cost | Self::Cpus | Self::Gpus | Self::Power)
    }
}
