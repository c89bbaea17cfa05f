"""Each stored or published format as frozen types. The working types may change; these only gain fields."""
