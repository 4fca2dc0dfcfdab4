"""Models that others trained and published: fetching, converting and running them."""
