//! Everything that a driver can change in a transport.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use virtio_queue::{Queue, QueueState, QueueT};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TransportState {
    pub status: u32,
    pub device_features_page: u32,
    pub driver_features_page: u32,
    pub driver_features: u64,
    pub selected_queue: u32,
    pub queues: Vec<SerializableQueue>,
}

impl TransportState {
    pub fn new(queue_sizes: &[u16]) -> Self {
        let queue = |&size| SerializableQueue(Queue::new(size).expect("a power of two"));
        Self {
            queues: queue_sizes.iter().map(queue).collect(),
            ..Self::default()
        }
    }

    pub fn selected(&mut self) -> Option<&mut Queue> {
        self.queues
            .get_mut(self.selected_queue as usize)
            .map(|queue| &mut queue.0)
    }
}

pub struct SerializableQueue(pub Queue);

impl Clone for SerializableQueue {
    fn clone(&self) -> Self {
        Self(Queue::try_from(self.0.state()).expect("a queue's own state is valid"))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "QueueState")]
struct QueueFields {
    max_size: u16,
    next_avail: u16,
    next_used: u16,
    event_idx_enabled: bool,
    size: u16,
    ready: bool,
    desc_table: u64,
    avail_ring: u64,
    used_ring: u64,
}

impl Serialize for SerializableQueue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        QueueFields::serialize(&self.0.state(), serializer)
    }
}

impl<'de> Deserialize<'de> for SerializableQueue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Queue::try_from(QueueFields::deserialize(deserializer)?)
            .map(Self)
            .map_err(de::Error::custom)
    }
}
