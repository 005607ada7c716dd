from simulated import regions, simulate_subject

from nilearn_glag import measure_reliability, plotting

subjects = [simulate_subject(session_count=2) for _ in range(12)]
reliability = measure_reliability(subjects, t_r=2, regions=regions)
print(reliability.forecast(minutes=30).query("statistic == 'i2c2'").round(2).to_string(index=False))

plotting.plot_reliability(reliability, output_file="reliability.png")
plotting.plot_forecast(reliability, output_file="forecast.png")
