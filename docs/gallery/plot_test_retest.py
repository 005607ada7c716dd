from simulated import coords, simulate_subject

from nilearn_glag import PermutedGraphicalLasso, plotting

test, retest = simulate_subject(session_count=2, volume_count=500)
mislabeled = retest.columns[::8]
retest[mislabeled] = retest[mislabeled[::-1]].to_numpy()  # The planted fault.

model = PermutedGraphicalLasso(coords=coords).fit([test, retest])
print(model.moved_regions_.round(2).to_string(index=False))

plotting.plot_permutation(model, output_file="relabeled.png")
plotting.plot_connectomes(model, difference=False, display_mode="z", output_file="test_retest.png")
model.generate_report().save_as_html("report.html")
