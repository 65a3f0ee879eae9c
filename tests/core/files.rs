use trimtab::formats::{records, text};

const CLEAN: &str = "model,hardware,batch,latency_ms,measured_at\nm,a30,1,9.1,2026-03-14T00:00:\
                     00Z\nm,a30,1024,1250.5,\n";

fn error(csv: &str) -> String {
    records::measurements(csv).unwrap_err().message
}

#[test]
fn files_as_people_save_them_read_like_the_clean_one() {
    let clean = records::measurements(CLEAN).unwrap().records;
    assert_eq!((clean[1].batch, clean[1].latency_ms), (1024, Some(1250.5)));
    for saved in [
        "Run of March\r\n\r\nModel;Hardware;Batch;Latency (ms);Measured \
         At\r\nm;a30;1;9,1;14.03.2026\r\n;;;;\r\nm;a30;1.024;1.250,5;\r\n",
        "MODEL\tHARDWARE\tBATCH SIZE\tLATENCY_MS\tmeasured_at\n m \ta30\t1.0\t9.1\t3/14/2026 \
         12:00 AM\nm\ta30\t1,024\t1,250.5\tN/A",
        "batch,latency_ms,model,hardware,measured_at,\n1,9.1,m,a30,14 Mar \
         2026,\nbatch,latency_ms,model,hardware,measured_at,\n1024,1.2505e3,m,a30\n",
    ] {
        assert_eq!(records::measurements(saved).unwrap().records, clean, "{saved}");
    }
    let utf16: Vec<u8> =
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(text(&utf16).unwrap(), CLEAN);
}

#[test]
fn a_bad_or_ambiguous_cell_is_refused_by_line_and_column() {
    let header = "title\nmodel;hardware;batch;latency_ms;measured_at\n\n";
    for (row, cause) in [
        ("m;h;1;1,234", "`latency_ms` is `1,234`, which could have a decimal mark"),
        ("m;h;1;1.234", "`latency_ms` is `1.234`, which could have a decimal mark"),
        (
            "m;h;1;5;01/02/2026",
            "`measured_at` is `01/02/2026`, which could have the day or the month first",
        ),
        ("m;h;1;NaN", "`latency_ms` is `NaN`, which is not a number"),
        ("m;h;1.5;2", "`batch` is `1.5`, which is not a whole number"),
        ("m;h;1;-2", "`latency_ms` must be from"),
        ("m;h;1;2;;7", "it has more cells"),
    ] {
        let message = error(&format!("{header}{row}\n"));
        assert!(message.starts_with(&format!("line 4: {cause}")), "{message}");
    }
    assert!(error("model,hardware,batch,latency_us\nm,h,1,2\n").contains("`latency_ms`"));
}

#[test]
fn an_unknown_column_is_reported() {
    let parsed = records::measurements("model,hardware,batch,latency_ms,p99\nm,h,1,2,3\n").unwrap();
    assert_eq!(parsed.notes, ["The column `p99` was ignored."]);
}

#[test]
fn a_total_is_skipped_or_pointed_out_whatever_it_is_called() {
    let read = |last: &str| {
        let list = format!("hardware,cost_per_hour,note\na,1.00 €,\nb,$2.50,\n{last}");
        let parsed = records::hardware(&list).unwrap();
        (parsed.records.len(), parsed.notes.iter().any(|note| note.contains("a total")))
    };
    for last in ["Total (USD),3.5", "GPU Total,3.5", "Total:,3.5,an hour", "Summe,3.5", "合計,3.5"]
    {
        assert_eq!(read(last), (2, true), "{last}");
    }
    assert_eq!(records::hardware("gpus,hardware\n1,a\n1,Total\n```").unwrap().records.len(), 1);
    assert_eq!(read("Both,3.5"), (3, true));
    assert_eq!(read("total-v2,9"), (3, false));
}
