source: dlmc
