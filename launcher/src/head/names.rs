//! The names that are published within the job, by any rank of any of its worlds.

use std::collections::{BTreeMap, BTreeSet};

use crate::job::{Rank, WorldId};
use crate::link::{NameAnswer, NameRequest};

const MAX_NAMES: usize = 1 << 20;

type Owner = (WorldId, Rank);

#[derive(Default)]
pub struct Names {
    ports: BTreeMap<String, String>,
    owned: BTreeMap<Owner, BTreeSet<String>>,
}

impl Names {
    pub fn answer(&mut self, asker: Owner, request: NameRequest) -> NameAnswer {
        let refused = |cause: &str| NameAnswer::Refused { cause: cause.into() };
        match request {
            NameRequest::Publish { service, .. } if self.ports.contains_key(&service) => {
                refused("key_already_present")
            }
            NameRequest::Publish { .. } if self.ports.len() == MAX_NAMES => refused("too_many_names"),
            NameRequest::Publish { service, port } => {
                self.owned.entry(asker).or_default().insert(service.clone());
                self.ports.insert(service, port);
                NameAnswer::Done
            }
            NameRequest::Unpublish { service } => {
                if !self.owned.get_mut(&asker).is_some_and(|services| services.remove(&service)) {
                    return refused("service_not_found");
                }
                self.ports.remove(&service);
                NameAnswer::Done
            }
            NameRequest::LookUp { service } => match self.ports.get(&service) {
                Some(port) => NameAnswer::Found { port: port.clone() },
                None => refused("service_not_found"),
            },
        }
    }

    /// Withdraws the names of a rank that has gone.
    pub fn withdraw(&mut self, owner: Owner) {
        self.owned.remove(&owner).iter().flatten().for_each(|service| _ = self.ports.remove(service));
    }
}
