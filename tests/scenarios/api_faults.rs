//! API servers that are deaf, overloaded or behind a broken webhook.
