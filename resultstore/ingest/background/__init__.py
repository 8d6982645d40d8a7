"""The thread that carries journals into the store, and what takes over when it has died."""
