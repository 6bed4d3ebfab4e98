import sys

from mpips._tables.stats import Stats


def test_a_report_holds_while_another_thread_counts():
    stats = Stats(servers=2)

    def count_between_any_two_lines(frame, event, argument):
        for counts in (stats.clock_lag, *(each.staleness for each in stats.servers)):
            if len(counts) < 1000:
                counts[len(counts)] += 1
        return count_between_any_two_lines

    before = sys.gettrace()
    sys.settrace(count_between_any_two_lines)
    try:
        report = stats.report(0)
    finally:
        sys.settrace(before)
    assert report["staleness"][0] == 2
    assert set(report["clock_lag"]) == {1}
