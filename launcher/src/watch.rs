//! Shows where a job's time and bytes go: live in `--top`, and afterwards in `--profile` and `--timeline`.
//!
//! All three come from the ranks' [boards](dunlin_pmi::board), which each agent keeps for its host. For `--top` the
//! head asks the agents for samples once a second, but only while a viewer is connected. For the other two, an agent
//! reads each board when its ranks have ended, however they did.

mod boards;
mod harvest;
mod profile;
mod reading;
mod sampler;
mod screen;
mod summary;
mod timeline;
mod top;
mod viewer;

pub use boards::Boards;
pub use profile::Profile;
pub use sampler::Sampler;
pub use screen::screen;
pub use timeline::Timeline;
pub use top::Top;
pub use viewer::view;
