"""The building blocks of what people read: units, tables, charts and findings."""
