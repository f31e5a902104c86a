"""The interface between the engine and an operation. A built-in family and a user's own operation both implement it."""
