from sima_kernels.caching import Cache


def held(cache, keys):
    return [key for key in keys if cache.get(key) is not None]


def test_an_entry_in_use_outlives_a_flood_of_others():
    cache = Cache(max_entries=4)
    cache.add("hot", 1)
    for k in range(100):
        assert cache.get("hot") == 1
        cache.add(k, k)
    assert held(cache, range(100)) == [97, 98, 99]


def test_bytes_are_bounded_but_the_newest_entry_stays():
    cache = Cache(max_bytes=100)
    for key in "abc":
        cache.add(key, key, 40)
    assert held(cache, "abc") == ["b", "c"]
    cache.add("d", "d", 1000)
    assert held(cache, "abcd") == ["d"]
