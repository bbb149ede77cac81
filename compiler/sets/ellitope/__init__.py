"""The ellitope view of a set: `cover.Coverer` finds it, and `view.Ellitope` holds it."""
