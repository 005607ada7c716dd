from simulated import regions, simulate_subject

from nilearn_glag import compare_scans, plotting

before, after = simulate_subject(session_count=2, volume_count=500)
for source, target in regions.index.to_numpy()[[[0, 1], [5, 20], [10, 31]]]:  # Three planted edges.
    after[target] += 0.7 * after[source]

change = compare_scans(before, after, regions=regions)
print(change.verdict[0])

plotting.plot_circle(change, output_file="circle.png")
plotting.plot_difference_intervals(change, n_edges=8, output_file="intervals.png")
plotting.view_comparison(change).save_as_html("explorer.html")
