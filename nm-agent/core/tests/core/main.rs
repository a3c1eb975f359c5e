mod node;
mod session;
mod world;
