# German captions and text templates. See en.yaml for the syntax.
locales: de_DE|de_DE|de_DE|de_AT|de_CH
title: Rechnung|Rechnung|Rechnung|Ihre Rechnung|Handelsrechnung|Schlussrechnung|Teilrechnung|Abschlagsrechnung|Beitragsrechnung|Honorarnote|Faktura|Abrechnung|Sammelrechnung
credit_note_title: Gutschrift|Rechnungskorrektur|Stornorechnung
title_with_number: "{title} Nr. {InvoiceNumber}|{title} Nr. {InvoiceNumber}|{title} {InvoiceNumber}|{title} Nr.: {InvoiceNumber}|{title} Nummer {InvoiceNumber}|{title} ({code}) Nr. {InvoiceNumber}"
title_date_suffix: "vom {InvoiceDate}|vom {InvoiceDate}|/ {InvoiceDate}|Datum {InvoiceDate}"
dateline: "{city}, {InvoiceDate}|{city}, den {InvoiceDate}|Datum: {InvoiceDate}"
InvoiceNumber: Rechnungsnummer|Rechnungsnummer|Rechnungsnr.|Rechnungs-Nr.|Rechnung Nr.|Re.-Nr.|Belegnummer|Beleg-Nr.|Rechnung|Nr.|Dokumentnummer
InvoiceDate: Rechnungsdatum|Rechnungsdatum|Datum|Datum|Belegdatum|Ausstellungsdatum|Re.-Datum|Ausgestellt am
DueDate: Fällig am|Fälligkeit|Fälligkeitsdatum|Zahlbar bis|Zahlungsziel|Zahlungstermin
PONumber: Bestellnummer|Bestell-Nr.|Ihre Bestellung|Bestellung|Auftragsnummer|Ihre Bestellnr.|Ihr Auftrag
CustomerID: Kundennummer|Kundennr.|Kunden-Nr.|Kd.-Nr.|Ihre Kundennummer|Debitor|Kundenkonto
order_date: Bestelldatum|Auftragsdatum|Bestellt am|Ihre Anfrage vom|Vertragsbeginn
delivery_date: Lieferdatum|Leistungsdatum|Liefer-/Leistungsdatum|Versanddatum|Geliefert am|Tag der Leistung
billing_period: Leistungszeitraum|Abrechnungszeitraum|Zeitraum|Laufzeit
reference: Lieferschein|Lieferscheinnr.|Unser Zeichen|Referenz|Angebotsnr.|Vertragsnummer|Projekt|Sendungsnummer|Versicherungsschein|Vorgang|Lieferantennr.|Mandatsreferenz|Kostenstelle|Leitweg-ID
contact: Ansprechpartner|Bearbeiter|Sachbearbeiterin|Kontakt|Geschäftsführer|Vorstand|Inhaber
payment_terms: Zahlungsbedingungen|Zahlungsart|Zahlungsweise|Konditionen
payment_terms_values: 14 Tage netto|30 Tage netto|Überweisung|SEPA-Lastschrift|sofort ohne Abzug|Vorkasse|Kreditkarte|10 Tage 2% Skonto|Barzahlung
currency: Währung|Belegwährung
vat_id: USt-IdNr.|USt.-ID|UID|Umsatzsteuer-ID|MWST-Nr.|USt-Id-Nr.
registration_number: Steuernummer|St.-Nr.|HRB|Handelsregister|GLN|Amtsgericht HRA
phone: Telefon|Tel.|Tel|Fax|Mobil|Durchwahl
email: E-Mail|Mail|Email
website: Internet|Web
bank: Bank|Bankverbindung|Kreditinstitut
bank_account: Konto-Nr.|BLZ|Kontonummer
account_holder: Kontoinhaber|Empfänger|Zahlungsempfänger|Begünstigter
party_name: Name|Firma|Firmenname
party_address: Anschrift|Adresse|Postanschrift
party_number: Nummer|Kennung|Nr.
vendor: Verkäufer|Lieferant|Rechnungssteller|Absender|Leistungserbringer|Von|Aussteller
customer: Käufer|Kunde|Auftraggeber|Leistungsempfänger|An|Besteller
bill_to: Rechnungsadresse|Rechnungsanschrift|Rechnungsempfänger|Rechnung an
ship_to: Lieferadresse|Lieferanschrift|Warenempfänger|Lieferung an|Versandadresse
bill_and_ship_to: Rechnungs- und Lieferadresse|Liefer- und Rechnungsanschrift
section_title: Positionen|Übersicht|Summen|Zahlung|Bemerkungen|Hinweise|Leistungen|Steuerübersicht|Zahlungsinformationen|Details
line_number: Pos.|Pos|Nr.|Position
sku: Art.-Nr.|Artikelnummer|Artikel|EAN
description: Beschreibung|Bezeichnung|Leistung|Artikelbezeichnung|Text
quantity: Menge|Anzahl|Anz.|Std.
units: Stk|Stück|Std.|kg|Monat|Pkg.|km
unit_price: Einzelpreis|Preis|E-Preis|Nettopreis|Preis/Einheit
tax_rate: MwSt.|USt. %|Steuersatz|MwSt %
line_total: Gesamt|Betrag|Gesamtpreis|Summe|Nettobetrag|G-Preis
goods_total: Warenwert|Summe Positionen|Summe der Leistungen|Summe Artikel
discount: Rabatt|Nachlass|Abschläge|Gutschein|Summe Abschläge
shipping: Versandkosten|Porto|Fracht|Verpackung|Zuschläge|Anfahrt|Summe Zuschläge
Subtotal: Nettobetrag|Zwischensumme|Summe netto|Netto|Gesamt netto|Nettosumme|Summe ohne USt.|Gesamtbetrag ohne MwSt.|Total exkl. MWST
TotalTax: MwSt.|MwSt. {tax_rate}|zzgl. {tax_rate} MwSt.|Umsatzsteuer {tax_rate}|USt. {tax_rate}|Mehrwertsteuer|Steuerbetrag|Summe USt.|{tax_rate} USt.|Steuer gesamt
tax_per_rate: MwSt. {tax_rate}|USt. {tax_rate}|zzgl. {tax_rate} USt.
tax_included: darin enthalten|davon|inkl.|enthaltene
TotalAmount: Gesamtbetrag|Rechnungsbetrag|Gesamtsumme|Bruttobetrag|Summe brutto|Endbetrag|Gesamt|Rechnungssumme|Total {currency}|Bruttosumme|Gesamtbetrag inkl. MwSt.|Endsumme|Summe {currency}
balance_due: Zahlbetrag|Zu zahlen|Offener Betrag|Restbetrag|Fälliger Betrag|Zu zahlender Betrag
amount_paid: Anzahlung|Bereits bezahlt|Geleistete Anzahlungen|Abzüglich Anzahlung|Zahlung vom {other_date}|Gezahlter Betrag
previous_balance: Alter Saldo|Letzte Rechnung|Skontobetrag
carried_forward: Übertrag|Seitensumme
page_label: Seite {page_number} von {page_count}|Seite {page_number}|Seite {page_number}/{page_count}|Blatt {page_number}
products: Bürostuhl|Beratung|Webhosting|Kopierpapier|Wartung|Softwarelizenz|Kabel|Montage|Reinigung|Schrauben|Kaffee|Schulung|Grundgebühr|Mietwagen|Toner|Reisekosten|Lagerung|Handschuhe|Jahresbeitrag|Bildschirm|Behandlung|Übernachtung|Reparatur|Fahrkarte|Regal|Mineralwasser|Arbeitszeit|Material
product_variants: groß|schwarz|Premium|Basis|vor Ort|jährlich|4er-Set|500 g|2 m|A4|Pro|XL
item_notes: Seriennr. {reference}|{billing_period}|geliefert am {delivery_date}|Vertrag {reference}|inkl. Gebühr von {other_amount}|Auftrag vom {order_date}
opening_sentences: "Sehr geehrte Damen und Herren,|Vielen Dank für Ihren Auftrag vom {order_date}.|Wir berechnen Ihnen folgende Leistungen.|Abgerechnet wird der Zeitraum {billing_period}.|Gemäß Angebot {reference} stellen wir in Rechnung:|Bitte nennen Sie bei Rückfragen die Kundennummer {CustomerID}.|Ihre Bestellung {PONumber} haben wir am {delivery_date} geliefert."
closing_sentences: "Vielen Dank für Ihr Vertrauen!|Bitte überweisen Sie {balance_due} bis zum {DueDate}.|Zahlbar ohne Abzug bis {DueDate}.|Bitte geben Sie als Verwendungszweck {InvoiceNumber} an.|Zahlungen bitte an {VendorName}.|Je Mahnung berechnen wir {other_amount}.|Wir buchen {balance_due} am {DueDate} von Ihrem Konto ab.|Die Ware bleibt bis zur Bezahlung unser Eigentum.|Bei Zahlung bis {other_date} gewähren wir 2% Skonto ({cash_discount}).|Fragen beantworten wir unter {phone} oder {email}.|Alle Beträge in {currency}.|Die nächste Abrechnung erfolgt am {other_date}.|Es gelten unsere allgemeinen Geschäftsbedingungen.|Das Leistungsdatum entspricht dem Rechnungsdatum."
sign_off: Mit freundlichen Grüßen|Freundliche Grüße|Ihr Team von
