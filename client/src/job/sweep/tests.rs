use job::InputFile;

use super::*;

/// The variables' names without their prefix, and then each task's values.
fn contents(inputs: InputsBuilder) -> Vec<Vec<String>> {
    let tasks = inputs.tasks();
    let inputs = inputs.finish();
    let stored = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(stored.path(), &inputs.unsent).unwrap();
    let file = InputFile::open(stored.path(), tasks).unwrap();
    let names = inputs.names.iter().map(|name| name.replace(ROW_PREFIX, "")).collect();
    std::iter::once(names).chain((0..tasks).map(|task| file.values(task).unwrap())).collect()
}

fn brief(read: Result<InputsBuilder, Fault>) -> String {
    match read {
        Ok(inputs) => Vec::from_iter(contents(inputs).iter().map(|row| row.join("|"))).join(" / "),
        Err(Fault { line, message }) => format!("line {line}: {message}"),
    }
}

fn table(text: &str) -> String {
    brief(table::read(text, None, &mut Vec::new()))
}

#[test]
fn indexes_are_numbers_and_ranges_in_any_order() {
    assert_eq!(parse_indexes("40-50, 3,20,45 - 51,3"), Ok([3..4, 20..21, 40..52].into_iter().collect()));
    assert_eq!(parse_indexes("0-999999").map(|set| set.len()), Ok(MAX_TASKS));
    for text in ["", ",", "1,,2", "-1", "1-", "5-3", "1-2-3", "1000000", "0-9%2", "1.5", "99999999999"] {
        assert!(parse_indexes(text).is_err(), "{text}");
    }
}

#[test]
fn each_line_that_is_not_blank_is_a_task() {
    assert_eq!(brief(read_lines("a b \n\n \t\n\u{feff}# $(c)")), "HEDDLE_TASK_INPUT / a b  / # $(c)");
    assert!(brief(read_lines("\n \n")).contains("no task"));
    assert!(brief(read_lines(&format!("a\n\n{}", "x".repeat(200_000)))).starts_with("line 3: "));
}

#[test]
fn a_table_gives_the_same_tasks_however_it_was_saved() {
    for text in [
        "model,learning rate\nsmall,0.1\nlarge,2\n",
        "model;learning rate\nsmall;0,1\nlarge;2",
        "model\tlearning rate\nsmall\t0,1\nlarge\t2\n",
        "sep=|\nmodel|learning rate\nsmall|0.1\nlarge|2\n",
        "\"sep=;\"\nSweep\nmodel;learning rate\nsmall;0.1\nlarge;2\n",
        "\"model\",\"Learning-Rate\"\n\"small\",\"0.1\"\n\"large\",\"2\"\n",
        "model , learning rate\nsmall , 0.1\nlarge, \"2\"\n",
        "\n\nmodel,learning rate\n\nsmall,0.1\n\nlarge,2\n\n",
        "model,learning rate\n,\nsmall,0.1\nlarge,2\n,\n  \n",
        ",,,,\n,model,,learning rate,\n,small,,0.1,\n,large,,2,\n",
        "Sweep of May\nmodel,learning rate\nsmall,0.1\nlarge,2\n",
        "Sweep of May,\nby Ann,\n,\nmodel,learning rate\nsmall,0.1\nlarge,2\n",
        "Sweep of May 3, by Ann\n\nmodel;learning rate\nsmall;0,1\nlarge;2\n",
        "Sweep; second try\nmodel,learning rate\nsmall,0.1\nlarge,2\n",
    ] {
        assert_eq!(table(text), "MODEL|LEARNING_RATE / small|0.1 / large|2", "{text}");
    }
}

#[test]
fn values_and_names_of_every_kind_are_read() {
    for (text, expected) in [
        ("a,b\n\"x,\n\"\"y\"\"\", $(z) \n", "A|B / x,\n\"y\"| $(z) "),
        ("a,b\n1,\n,2\n", "A|B / 1| / |2"),
        ("a,b\nadam,none\nsgd,0.9\n", "A|B / adam|none / sgd|0.9"),
        ("a,b\nx;y,1\nz;w,2\n", "A|B / x;y|1 / z;w|2"),
        ("layers,lr\n\"64,32\",0.1\n", "LAYERS|LR / 64,32|0.1"),
        ("gpus;n\n0,1;1\n0,1,2;2\n", "GPUS|N / 0,1|1 / 0,1,2|2"),
        ("a;b\n1.234,5;-1,5E-05\n", "A|B / 1234.5|-1.5E-05"),
        ("Größe (µm),#,a__b,2024\n1,2,3,4\n", "GROSSE_UM|COLUMN_2|A__B|2024 / 1|2|3|4"),
        (",lr\n0,0.1\n1,0.2\n", "COLUMN_1|LR / 0|0.1 / 1|0.2"),
        ("By,Ann\n\na,b,c\nx,y,z\n", "A|B|C / x|y|z"),
        ("Names,\na,b\nx,y\n", "A|B / x|y"),
        ("name\nann\n\nbo\n", "NAME / ann / bo"),
        ("prompt\nhello, you\nbye\n", "PROMPT / hello, you / bye"),
        ("lr\n0,1\n0,25\n3\n", "LR / 0.1 / 0.25 / 3"),
        ("a,b\nx,32\ny,whole\nz,64\n", "A|B / x|32 / y|whole / z|64"),
        ("land,2023,2024\nx,1,2\n", "LAND|2023|2024 / x|1|2"),
        ("a,b\n1.125,x\n", "A|B / 1.125|x"),
        ("a;b\n1.125;0.5\n", "A|B / 1.125|0.5"),
        ("momentum\nnone\n0.9\n", "MOMENTUM / none / 0.9"),
        ("Seeds to try\n\nseed\n1\n2\n", "SEED / 1 / 2"),
    ] {
        assert_eq!(table(text), expected, "{text}");
    }
    let marked = |mark| brief(table::read("a;b\n1,500;x\n", Some(mark), &mut Vec::new()));
    assert_eq!([DecimalMark::Comma, DecimalMark::Point].map(marked), ["A|B / 1.500|x", "A|B / 1,500|x"]);
}

#[test]
fn a_broken_or_ambiguous_table_is_refused_with_its_line_and_cause() {
    for (text, line, cause) in [
        ("", 0, "needs a header"),
        ("a,b\n", 0, "needs a header"),
        ("0.1,1\n0.2,2\n", 1, "add a header"),
        ("small,0.1\nlarge,0.2\n", 1, "add a header"),
        ("a b,A-B\n1,2\n", 1, "would both be HEDDLE_ROW_A_B"),
        ("a,b\n1,2\n\n\n3,4,5\n6,7,8\n", 5, "`5` is in column 3"),
        ("sep=;\na;b\n\"x\ny\";2\n3\n", 5, "has 1 cell"),
        ("a,b\n1,\"2\n3,4\n", 2, "never closed"),
        ("a,b\n1,2\n3,\"4\n5,6\n", 3, "never closed"),
        ("a,b\n1,2\na,b\n3,4\n", 3, "repeats the header"),
        ("a,b\n1,2\n,\nSource: Ann,\n", 4, "note below the table"),
        ("a,b\nx,1\ny,2\nTotal,3\n", 4, "totals"),
        ("a,b\n,kg\nx,1\ny,2\n", 2, "units"),
        ("a|b\n1|2\n", 1, "sep=|"),
        ("a;b\n1,500;x\n", 2, "--decimal-mark"),
        ("a;b\n0,5;0.5\n", 2, "--decimal-mark"),
        ("a,b\n\"0,5\",x\n", 2, "--decimal-mark"),
        ("name\nSmith, Ann\nDoe, Jo\n", 1, "title"),
        ("name,\nann,\nbo,away\ncy,\n", 1, "title"),
        ("May 3, by Ann\nlr,seed\n0.1,1\n", 1, "title"),
        ("By,Ann\n\nlr,seed\n0.1,1\n", 1, "title"),
        ("Seeds to try\nseed\n1\n2\n", 1, "title"),
        ("People\n\nname\nann\n", 1, "title"),
        ("Seeds\nseed\n1\n2\n", 1, "title"),
        ("Experiment,May\nlr,seed\n0.1,1\n", 1, "title"),
        ("Experiment,May\nmodel,lr\nsmall,0.1\n", 1, "title"),
        ("Experiment,May\nRun,3\nlr,seed\n0.1,1\n", 1, "line 3 has text"),
        ("Author,Ann\n\nmodel,opt\nsmall,adam\n", 1, "title"),
        ("mass,time\nkg,s\n1,2\n", 1, "units"),
        ("small,1\nlarge,2\n", 1, "add a header"),
        ("steps;lr\n10.000;0,5\n", 2, "give tasks 10000"),
        ("steps;lr\n10.000;1,5\n", 2, "give tasks 10000"),
        ("steps\tlr\n10.000\t1,5\n", 2, "give tasks 10000"),
        ("steps;name\n500;x\n10.000;y\n", 3, "give tasks 10000"),
    ] {
        let error = table(text);
        assert!(error.starts_with(&format!("line {line}: ")) && error.contains(cause), "{text}\n{error}");
    }
}

#[test]
fn with_decimal_commas_thousands_lose_their_points_in_every_column() {
    let read = |text| brief(table::read(text, Some(DecimalMark::Comma), &mut Vec::new()));
    assert_eq!(read("steps;lr\n10.000;0,5\n-1.234.567;1\n"), "STEPS|LR / 10000|0.5 / -1234567|1");
    assert_eq!(read("a;b\n1.234,5;x\n1.234;y\n"), "A|B / 1234.5|x / 1234|y");
    assert_eq!(
        read("host;version\n192.168.100.200;1.100\nx;1.2\n"),
        "HOST|VERSION / 192.168.100.200|1.100 / x|1.2"
    );
    assert!(read("a;b\n0,5;x\n0.5;y\n1.234;z\n").starts_with("line 4: "));
}

#[test]
fn a_doubtful_row_gets_a_note_and_a_plain_table_gets_none() {
    for (text, lines) in [
        ("model,opt\nsmall,adam\nlarge,sgd\n", Some(vec![])),
        ("By,Ann\nOn,Monday\n\nmodel,opt\nsmall,adam\n", Some(vec![1])),
        ("lr,2024\n1,2\n", Some(vec![1])),
        ("a,b\nx,1\ny,2\nSum,3\n", Some(vec![4])),
        ("a,b\nx,1\nSource: Ann,\n", Some(vec![3])),
        ("a\tb\nx\t10.000\n", Some(vec![2])),
    ] {
        let mut notes = Vec::new();
        let read = table::read(text, None, &mut notes).ok();
        assert_eq!(read.map(|_| Vec::from_iter(notes.iter().map(|note| note.line))), lines, "{text}");
    }
}

#[test]
fn any_values_survive_a_spreadsheets_export_and_no_text_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let alphabet = ['a', 'é', ' ', ',', ';', '\t', '"', '\n', '$', '1', '.'];
    let text = |random: &mut fastrand::Rng, most: usize| -> String {
        (0..random.usize(..most)).filter_map(|_| random.choice(alphabet)).collect()
    };
    for _ in 0..500 {
        let width = random.usize(2..5);
        let mut rows = vec![Vec::from_iter((0..width).map(|column| format!("C{column}")))];
        for _ in 0..random.usize(1..5) {
            rows.push((0..width).map(|_| format!("x{}", text(&mut random, 5))).collect());
        }
        let delimiter = random.choice(*b",;\t").unwrap();
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        rows.iter().try_for_each(|row| writer.write_record(row)).unwrap();
        let saved = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let read = table::read(&saved, None, &mut Vec::new());
        assert_eq!(read.map(contents).map_err(|fault| fault.message), Ok(rows), "{saved}");
        let _ = table::read(&text(&mut random, 30), None, &mut Vec::new());
    }
}

#[test]
fn a_column_that_the_command_mentions_must_exist() {
    let unknown = |script: &str| unknown_column(&[script.into()], &["HEDDLE_ROW_LR".to_owned()]);
    assert_eq!(unknown("fit ${HEDDLE_ROW_LR} $HEDDLE_ROW_RATE").as_deref(), Some("HEDDLE_ROW_RATE"));
    assert_eq!(unknown("env | grep HEDDLE_ROW_"), None);
}
