mod node;
mod services;
mod session;
mod world;
