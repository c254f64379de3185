from imagebuilder.engine.buildkit_cache import own_records

LISTING = """ID:\t\tours
Description:\t[foundation 11/13] LINK COPY --link rootfs/ /

ID:\t\ttop
Parent:\t\tmiddle

ID:\t\tmiddle
Parent:\t\tours

ID:\t\ttheirs
Parent:\t\ttop
Description:\tmount / from exec /bin/sh -c make

ID:\t\tabove-theirs
Parent:\t\ttheirs

ID:\t\tbase

Total:\t\t1GB"""


def test_undescribed_records_are_ours_only_directly_above_our_steps():
    assert own_records(LISTING) == {"ours", "middle", "top"}
