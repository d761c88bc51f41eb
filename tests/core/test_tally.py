from contextlib import closing

from sana_core.datasets.tally import Tally


def test_workers_notices_are_given_once_and_only_so_many(tmp_path, caplog):
    notices = [f"notice {number}" for number in range(300)]
    with closing(Tally(tmp_path)) as tally:
        for notice in notices * 2:
            tally.notice(notice)
    assert caplog.messages == notices[:200]
