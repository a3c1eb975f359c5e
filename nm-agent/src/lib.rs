//! Internal to Heddle: the node agent.
