extends: demo/og-mopd
algorithm: {name: mopd}
