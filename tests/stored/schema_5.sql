-- What a service added under migration 5. Never edit it: later migrations are tested on it.
DELETE FROM telemetry_arrivals;
INSERT INTO operator_results VALUES ('1e06a6835c0e36b5b746d57d', '19774dda0b67a65e9cfce68a', 110, NULL, '2023-11-14 22:13:20.0001+00');
INSERT INTO operator_results VALUES ('efd8170e698e00b52b5e44e0', '8a09c362e393cf7606499c6c', 410, NULL, '2023-11-14 22:13:20.01+00');
INSERT INTO operator_results VALUES ('1e06a6835c0e36b5b746d57d', 'dcc77241c4e91e470847597f', 80, NULL, '2023-11-14 22:13:20.02+00');
INSERT INTO operator_results VALUES ('1e06a6835c0e36b5b746d57d', 'ae56e37e60cc1c131aaf7fe4', 140, NULL, '2023-11-14 22:13:20.03+00');
INSERT INTO operators VALUES ('1e06a6835c0e36b5b746d57d', '{"core": "AI_CORE", "type": "MatMul", "dtype": "bf16", "hardware": "910b", "input_shapes": "100,200;300,200", "output_shapes": "100,300"}');
INSERT INTO operators VALUES ('efd8170e698e00b52b5e44e0', '{"core": "AI_CORE", "type": "MatMul", "dtype": "bf16", "hardware": "910b", "input_shapes": "400,200;300,200", "output_shapes": "400,300"}');
INSERT INTO telemetry VALUES ('GPU-c', '2026-03-14 09:00:00+00', 'posted', 1, '2036-12-30 07:11:32.646694+00', '{"power_w": 40.25, "utilization": 0.2, "memory_used_mib": 1200.0}');
INSERT INTO telemetry VALUES ('GPU-c', '2026-03-14 09:00:01+00', 'posted', 2, '2036-12-30 07:11:32.646694+00', '{"power_w": 60.25, "memory_used_mib": 4800.0}');
INSERT INTO telemetry VALUES ('GPU-c', '2026-03-14 09:00:02+00', 'posted', 3, '2036-12-30 07:11:32.646694+00', '{"utilization": 0.8, "memory_used_mib": 3000.0}');
INSERT INTO telemetry_arrivals VALUES (3);
INSERT INTO telemetry_series VALUES ('GPU-c', 'posted', '{"host": null, "model": "NVIDIA L4"}', '{memory_used_mib,power_w,utilization}', 3, 500000);
